"""Reading mail: from a message's bytes to its parts, their text, and the words in that text.

- `recognition` tells a message from other text, and finds the messages of an mbox file.
- `mime` lists a message's parts, with the standard library's parser.
- `content_type` finds the fields that other parsers would read differently.
- `decoding` undoes transfer encodings and encoded headers, and `charsets` character sets.
- `markup` finds the text and the links of an HTML part, and asks `layout` about each element.
- `plain_text` undoes flowed lines and enriched text.
- `words` splits a text into words, in the same places however it is respelt.
- `features` puts these together.
- `vocabulary` decides whether a model that was trained on a table can use the result.
"""
