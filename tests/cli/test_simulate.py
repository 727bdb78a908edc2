import numpy as np
import pytest
import zmq
from typer.testing import CliRunner

from qstream.cli import build_app
from qstream.cli.feeds import FEEDS
from qstream.cli.simulate import Simulator
from qstream.core.errors import InputError
from qstream.core.settings import Limits
from qstream.net.zeromq import read_parts
from sensors.network import Network


def invoke(call, address):
    return CliRunner().invoke(build_app(), ["simulate", *call.split(), "--to", address])


@pytest.fixture
def simulate():
    """Runs the command against a PULL socket, and gives the frames that arrived."""
    with zmq.Context() as context, context.socket(zmq.PULL) as source:
        port = source.bind_to_random_port("tcp://127.0.0.1")

        def run(call):
            result = invoke(call, f"tcp://127.0.0.1:{port}")
            assert (result.exit_code, result.stdout) == (0, ""), result.exception
            frames = []
            while source.poll(200):
                frames.append(read_parts(source.recv_multipart(), Limits()))
            return frames

        yield run


def test_the_command_offers_every_feed():
    assert list(Simulator) == list(FEEDS)


@pytest.mark.parametrize(
    ("call", "streams", "shapes"),
    [
        ("wind --probes 2 --points 8", ["mast/1", "mast/2"], {"wind": (3,)}),
        ("array", ["array"], {"x": (10, 4), "d": (4,)}),
        ("array --complex --sensors 3 --angles 10,-40", ["array"], {"x": (3,), "d": ()}),
        ("network --stream farm", ["farm"], {"x": (10,), "d": (10,)}),
        ("network --nodes 2 --separate", ["network/1", "network/2"], {"x": (), "d": ()}),
        ("grid --frequency 60 --disturbed", ["grid"], {"voltage": (3,)}),
    ],
)
def test_every_sample_arrives_in_order_with_its_time(simulate, call, streams, shapes):
    frames = simulate(f"{call} --rate 410 --for 0.1")
    assert sorted({frame.stream for frame in frames}) == streams
    for stream in streams:
        own = [frame for frame in frames if frame.stream == stream]
        assert [frame.seq + i for frame in own for i in range(len(frame))] == list(range(41))
        assert {name: values.shape[1:] for name, values in own[0].fields.items()} == shapes
        times = np.concatenate([frame.times() for frame in own])
        np.testing.assert_allclose(np.diff(times), 1 / 410, atol=1e-6)
        assert own[0].run is not None


def test_the_network_sends_its_seeds_samples_and_its_truth(simulate):
    frames = simulate("network --signal ikeda --seed 7 --rate 1000 --for 0.05")
    network = Network(signal="ikeda", seed=7)
    np.testing.assert_array_equal(np.vstack([f.fields["d"] for f in frames]), network.read(50).d)
    for name in ("h", "g", "noise_variance"):
        np.testing.assert_array_equal(frames[-1].truth[name], getattr(network, name))


@pytest.mark.parametrize(
    ("call", "named"),
    [
        ("wind --nodes 3", "wind simulator has no --nodes"),
        ("wind --rate 0", "--rate"),
        ("wind --rate nan", "--rate"),
        ("network --signal ma", "ar, arma, ikeda"),
        ("array --angles north", "--angles"),
        ("grid --rate 80", "80 Hz"),
    ],
)
def test_a_wrong_option_is_refused_before_connecting(free_port, call, named):
    error = invoke(call, f"tcp://127.0.0.1:{free_port()}").exception
    assert isinstance(error, InputError)
    assert named in str(error)
