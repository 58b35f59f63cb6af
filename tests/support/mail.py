"""Synthetic mail, built byte by byte so that it can be as malformed as a test needs."""

import base64
import random

SPAM_WORDS = "free money winner prize claim viagra lottery cash urgent offer".split()  # noqa: SIM905
HAM_WORDS = "meeting lunch patch review agenda thanks kernel weekend draft notes".split()  # noqa: SIM905
COMMON_WORDS = "the and with please today message about".split()  # noqa: SIM905
ENVELOPE = b"From a@example.org Mon Jan  5 10:00:00 2026\n"


def part(body, content_type="text/plain; charset=utf-8", encoding=None, filename=None):
    """Return a MIME part. Only base64 is applied to the body; other encodings are just declared."""
    body = body.encode() if isinstance(body, str) else body
    header = f"Content-Type: {content_type}\n"
    if encoding:
        header += f"Content-Transfer-Encoding: {encoding}\n"
    if filename:
        header += f'Content-Disposition: attachment; filename="{filename}"\n'
    return header.encode() + b"\n" + (base64.encodebytes(body) if encoding == "base64" else body)


def html(body):
    return part(body, "text/html; charset=utf-8")


def multipart(*parts, boundary="cut"):
    line = f"\n--{boundary}".encode()
    body = b"".join(line + b"\n" + each for each in parts) + line + b"--\n"
    return part(body, f'multipart/mixed; boundary="{boundary}"')


def message(content, subject=""):
    """Return a message whose content is a part, or else a plain text."""
    content = part(content) if isinstance(content, str) else content
    subject = subject.encode() if isinstance(subject, str) else subject
    return b"From: a@example.org\nTo: b@example.org\nSubject: " + subject + b"\n" + content


def mbox_of(messages):
    return b"".join(ENVELOPE + each.replace(b"\nFrom ", b"\n>From ") + b"\n" for each in messages)


def labelled_texts(count, seed=0):
    """Return pairs of a text and its label, which alternates."""
    chooser = random.Random(seed)
    texts = []
    for number in range(count):
        own = SPAM_WORDS if number % 2 else HAM_WORDS
        words = chooser.sample(own, 5) + chooser.sample(COMMON_WORDS, 3)
        texts.append((" ".join(words), number % 2))
    return texts


def example_messages():
    """Return messages that between them use every encoding and kind of part that is read."""
    page = html('<p>fr<b hidden>x</b>ee <a href="http://u@ex%61mple.org:80/a">&amp; &#x41;</a>')
    forwarded = part(message("inner", "=?koi8-r?b?xMXO2MfJ?="), "message/rfc822", "base64")
    return [
        message("Free ｍｏｎｅｙ 免费 เงิน\n", "=?utf-8?q?caf=C3?= =?utf-8?q?=A9?="),
        message(part("a=\nb=E9 \nc", "text/plain; format=flowed; delsp=yes", "quoted-printable")),
        message(multipart(page, forwarded, part(b"MZ\0", "image/gif", "base64", "a.exe"))),
        message("begin 644 a.txt\n#86)C\n`\nend\n"),
        message(part(b"a\0", "text/plain; charset=utf-16; name*0*=utf-8''%61; name*1=b")),
    ]
