"""Files that hold other files: archives, compressed files, mailboxes and mail with attachments.

`base` has the `Container` interface and its registry. Each other module opens one kind of file.
"""
