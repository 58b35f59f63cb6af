"""Tests of `StandardInput`, which tells whether a pipe has a further row."""

import os

from hypothesis import given
from hypothesis import strategies as st
from support.platforms import on_posix

from unswayed.util.standard_input import StandardInput


@on_posix
@given(st.lists(st.text("a,\r\n ", min_size=1, max_size=6).map(str.encode), max_size=6))
def test_it_has_paused_exactly_if_no_later_line_is_complete_and_filled(blocks):
    read_end, write_end = os.pipe()
    with os.fdopen(read_end, "rb") as source, os.fdopen(write_end, "wb", 0) as writer:
        stream = StandardInput(source)
        sent = b""
        for block in blocks:
            sent += block
            writer.write(block)
            *lines, _ = sent.split(b"\n")
            for n_read in range(len(lines) + 1):
                has_row = any(b"a" in line for line in lines[n_read:])
                assert stream.has_paused_after(n_read) == (not has_row)
        writer.close()
        assert not stream.has_paused_after(len(sent))
        assert b"".join(stream.peek_blocks()) == sent
        assert b"".join(iter(lambda: stream.read1(4), b"")) == sent
