"""A real mosquitto on a free loopback port."""

import getpass
import socket
import subprocess
import time

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion

from tests.support.needs import program


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def wait_for(condition, seconds=20, explain=lambda: ""):
    """Return the first true result of `condition`, or fail with what `explain` says."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s\n{explain()}"
        time.sleep(0.02)
    return result


class Broker:
    """`with Broker(tmp_path) as broker:` runs mosquitto with its defaults and anonymous access.

    `settings` are further lines of mosquitto.conf. They follow the plain listener, so they may add others.
    """

    def __init__(self, folder, settings=""):
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.config = folder / f"mosquitto-{self.port}.conf"
        self.log = self.config.with_suffix(".log")
        self.config.write_text(
            f"user {getpass.getuser()}\nlistener {self.port} 127.0.0.1\nallow_anonymous true\n{settings}\n"
        )
        self.process = self._publisher = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        with self.log.open("w") as log:
            self.process = subprocess.Popen([program("mosquitto"), "-c", self.config], stderr=log, stdout=log)
        wait_for(lambda: " running" in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()

    def stop(self):
        if self._publisher:
            self._publisher.disconnect()
            self._publisher = None
        self.process.terminate()
        self.process.wait()

    def restart(self):
        self.stop()
        self.start()

    def publish(self, messages, qos=1, retain=False):
        """Send (topic, payload) pairs as fast as possible; at QoS 1, return once the broker has them all."""
        if not self._publisher:
            self._publisher = paho.Client(CallbackAPIVersion.VERSION2)
            self._publisher.connect("127.0.0.1", self.port, keepalive=3600)
            self._publisher.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._run_until(self._publisher.is_connected)
        unsent = []
        for topic, payload in messages:
            unsent.append(self._publisher.publish(topic, payload, qos, retain))
            if len(unsent) == 20:
                self._run_until(unsent.pop(0).is_published)
        for message in unsent:
            self._run_until(message.is_published)

    def _run_until(self, done):
        while not done():
            assert self._publisher.loop(1) == paho.MQTT_ERR_SUCCESS, self.log.read_text()
