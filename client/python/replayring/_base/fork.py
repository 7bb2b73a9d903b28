"""Older gRPC does not survive a fork, so a forked child must fail at once rather than hang."""

import os

from replayring._base.errors import Error

_grpc_started = False
_grpc_is_broken = False


def _note_fork() -> None:
    global _grpc_is_broken
    _grpc_is_broken = _grpc_started


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def note_grpc_started() -> None:
    global _grpc_started
    _grpc_started = True


def is_forked() -> bool:
    return _grpc_is_broken


def check_not_forked() -> None:
    if _grpc_is_broken:
        raise Error(
            "this process was forked from one that had used replayring, and gRPC does not survive "
            'a fork; start processes with multiprocessing.get_context("spawn")'
        )
