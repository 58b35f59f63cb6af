"""Reading mail: from a message's bytes to its parts, their text, and the words in that text.

- `recognition` tells a message from other text, and finds the messages of an mbox file.
- `mime` lists a message's parts, with the standard library's parser.
- `decoding` undoes transfer encodings, character sets and encoded headers.
- `markup` finds the text and the links of an HTML part.
- `words` splits a text into words, in the same places however it is respelt.
- `features` puts these together.
- `vocabulary` decides whether a model that was trained on a table can use the result.
"""
