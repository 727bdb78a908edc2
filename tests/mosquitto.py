import getpass
import socket
import subprocess
import time

import pytest


class Mosquitto:
    """A real broker on loopback, with the options that it is shipped with."""

    def __init__(self, program, folder, port):
        self.port, self.folder, self.process = port, folder, None
        self._program = program
        self._options = ["allow_anonymous true"]
        self._client = ["-h", "127.0.0.1", "-p", str(port)]

    def secure(self, username, password):
        """Ask for TLS and a password. Gives the certificate, which is its own authority."""
        key, certificate, users = (self.folder / name for name in ("key", "broker.pem", "users"))
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
        names = "-subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
        self._run("openssl", *f"{request} {names}".split(), "-keyout", key, "-out", certificate)
        self._run("mosquitto_passwd", "-c", "-b", users, username, password)
        self._options = [f"certfile {certificate}", f"keyfile {key}", f"password_file {users}"]
        self._client += ["--cafile", certificate, "-u", username, "-P", password]
        return certificate

    def start(self, *options):
        lines = [f"listener {self.port} 127.0.0.1", f"user {getpass.getuser()}"]
        lines += [*self._options, *options]
        (self.folder / "mosquitto.conf").write_text("\n".join(lines))
        command = [self._program("mosquitto"), "-c", self.folder / "mosquitto.conf"]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        while self.process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return self
            time.sleep(0.01)
        pytest.fail("mosquitto did not start")

    def stop(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def publish(self, topic, *lines, retain=False, qos=1, each_line=False):
        """Send each line of text as a message, with `mosquitto_pub`."""
        how = ["-l"] if len(lines) > 1 or each_line else ["-s"]
        options = [*self._client, "-t", topic, "-q", str(qos), *how, *["-r"] * retain]
        data = lines[0] if isinstance(lines[0], bytes) else "\n".join(lines).encode()
        self._run("mosquitto_pub", *options, data=data)

    def read(self, topic, count, *options):
        """The topics and texts of messages that `mosquitto_sub` gets on a lasting session."""
        lines = self._subscribe(topic, "-v", "-C", str(count), "-W", "60", *options).splitlines()
        return [tuple(line.rsplit(" ", 1)) for line in lines]

    def retained(self, topic):
        """What a late subscriber is told."""
        command = [self._program("mosquitto_sub"), *self._client, "-t", topic, "-v", "-W", "1"]
        lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
        return dict(line.split(" ", 1) for line in lines)

    def drain(self, topic):
        """The texts that the broker has kept since `collect`."""
        session = ["-c", "-i", "reader", "-q", "1", "-t", topic, "-W", "1"]
        command = [self._program("mosquitto_sub"), *self._client, *session]
        return subprocess.run(command, capture_output=True, text=True).stdout.splitlines()

    def collect(self, topic):
        """Have the broker keep what `read` will ask for."""
        self._subscribe(topic, "-E")

    def _subscribe(self, topic, *options):
        session = ["-c", "-i", "reader", "-q", "1", "-t", topic]
        return self._run("mosquitto_sub", *self._client, *session, *options).decode()

    def _run(self, name, *arguments, data=b""):
        command = [self._program(name), *arguments]
        return subprocess.run(command, input=data, capture_output=True, check=True).stdout


@pytest.fixture
def mosquitto(program, free_port, tmp_path_factory):
    """A broker that has not been started."""
    broker = Mosquitto(program, tmp_path_factory.mktemp("mosquitto"), free_port())
    yield broker
    broker.stop()
