import sys

from tests.support.processes import DAEMON, output_of


def python_output(*arguments, client_of, cwd):
    """Runs Python with today's daemon, and the client of the checkout `client_of`."""
    variables = {"PYTHONPATH": str(client_of / "client/python"), "REPLAYRING_DAEMON": DAEMON}
    return output_of(sys.executable, *arguments, cwd=cwd, env=variables)
