"""Firefox, headless and offline, driven through Marionette. Playwright drives only a build of its own."""

import json
import os
import socket
import subprocess
import time
from contextlib import contextmanager

from tests.support import needs

# Port 0 has it choose a free one. The rest keeps it from calling home.
PREFERENCES = {
    "marionette.port": 0,
    "network.dns.disabled": True,
    "network.connectivity-service.enabled": False,
}


@contextmanager
def firefox(profile):
    """Gives a function that sends one WebDriver command and returns its value."""
    profile.mkdir()
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    command = [needs.program("firefox-esr"), "--headless", "--marionette", "--offline", "--profile", profile]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | {"HOME": str(profile)}, **quiet) as process:
        try:
            port, deadline = profile / "MarionetteActivePort", time.monotonic() + 120
            while not (port.exists() and port.read_text()):
                assert process.poll() is None and time.monotonic() < deadline, "Firefox did not start"
                time.sleep(0.1)
            with socket.create_connection(("127.0.0.1", int(port.read_text())), 120) as link:
                yield _session(link, link.makefile("rb"))
        finally:
            process.terminate()


def _session(link, answers):
    def receive():
        return json.loads(answers.read(int(b"".join(iter(lambda: answers.read(1) or b":", b":")))))

    def send(name, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{name}", parameters]).encode()
        link.sendall(b"%d:%s" % (len(message), message))
        _, _, error, result = receive()
        assert not error, error
        return result.get("value")

    receive()
    send("NewSession")
    send("SetTimeouts", implicit=120_000)
    return send
