"""Keeps glibc from giving back, and faulting in again, the memory of every large message."""

_expected = 0


def expect_in_use(size: int) -> None:
    """glibc trims at twice the largest mapping that was freed, counting those under 32 MiB."""
    global _expected
    size = min(size, 31 << 20)
    if size > _expected:
        _expected = size
        # These pages are never touched.
        bytes(size)
