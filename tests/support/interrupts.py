"""Raises KeyboardInterrupt at every line that a call executes, in libraries too."""

import sys


def interrupt_everywhere(call, prepare, enters=lambda file: True):
    """Repeats `call(*prepare())`, and interrupts it each time at the first place not yet tried.

    A place is the start of a line or a return, with the lines that led there, in whose files
    `enters` holds. It ends when a call finds no new place, and returns the files that had some.
    """
    tried, dropped = {}, []

    def stack(frame):
        while frame.f_code is not attempt.__code__:
            yield frame.f_code.co_filename, frame.f_code.co_name, frame.f_lineno
            frame = frame.f_back

    def trace(frame, event, _):
        lines = tuple(stack(frame))
        if not all(enters(file) for file, _, _ in lines):
            return None
        if event in ("line", "return") and (event, lines) not in tried:
            tried[event, lines] = lines[0][0]
            raise KeyboardInterrupt
        return trace

    # An interrupt at the edge of an `except` block leaves its exception current. A generator has
    # its own current exception, which ends with it.
    def attempt(arguments):
        try:
            sys.settrace(trace)
            call(*arguments)
            sys.settrace(None)
        except KeyboardInterrupt:
            yield "interrupted"

    # Imports and caches make the first call unlike the others.
    call(*prepare())
    hook, sys.unraisablehook = sys.unraisablehook, lambda what: dropped.append(what.exc_type)
    try:
        while True:
            arguments, before = prepare(), len(tried)
            dropped.clear()
            if list(attempt(arguments)):
                continue
            if len(tried) == before:
                return set(tried.values())
            # Python drops an exception of a finalizer, if grpcio's has not done so itself.
            _, lines = list(tried)[-1]
            is_in_del = any(function == "__del__" for _, function, _ in lines)
            assert is_in_del or dropped == [KeyboardInterrupt], f"swallowed at {lines}"
    finally:
        sys.settrace(None)
        sys.unraisablehook = hook
