"""The OSC output, received on a loopback UDP socket."""

import socket
import threading
from contextlib import closing
from math import inf

import pytest
from pythonosc.osc_packet import OscPacket

from emosense.appliance.daemon.output_factories import build_osc_sender, get_output_factories
from emosense.appliance.outputs.osc.encoding import MAX_DATAGRAM_BYTES
from emosense.common.errors import EmosenseError
from tests.support.config_factory import make_config_layers
from tests.support.polling import wait_until
from tests.support.result_factory import make_attentive_face, make_frame_result
from tests.support.service_harness import ServiceHarness


def receive_until(receiver, address, arguments):
    """Return the last arguments for each address, once `address` has been received with `arguments`."""
    values = {}
    while values.get(address) != arguments:
        datagram = receiver.recv(65536)
        assert len(datagram) <= MAX_DATAGRAM_BYTES
        for _, message in OscPacket(datagram).messages:
            values[message.address.removeprefix("/emosense")] = message.params
    return values


@pytest.fixture
def receiver():
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(60)
        yield receiver


@pytest.fixture
def harness(receiver, state_directory):
    layers = make_config_layers(osc={"host": "localhost", "port": receiver.getsockname()[1]})
    with closing(ServiceHarness(layers)) as harness:
        yield harness


def test_frames_pause_and_shutdown_are_sent(harness, receiver):
    stop = threading.Event()
    output = get_output_factories(harness.service)["osc"].build_output()
    thread = threading.Thread(target=output.run, args=[stop], daemon=True)
    thread.start()
    receive_until(receiver, "/faces", [0])  # sent only after the feed is started
    harness.loop.commands.flush()
    assert harness.loop.pipeline.max_prediction_interval_seconds == 0

    small_face = make_attentive_face(9, cues=[0.5, 0, 0, 0, None, None, None], scores={"a/b é": 1.0})
    faces = make_attentive_face(7, gestures=["nod"]), small_face, make_attentive_face(11, facing_seconds=3.0)
    harness.handle_frame(make_frame_result(0, *faces))
    values = receive_until(receiver, "/face/3/facing_seconds", [3.0])
    expected = {
        "/status": ["ok"],
        "/frame": [1],
        "/width": [640],
        "/faces": [3],
        "/face/1/id": [7],
        "/face/1/box": [0, 0, 100, 100],
        "/face/1/emotion": ["neutral"],
        "/face/1/reason": [""],
        "/face/1/pose/yaw": [-12],
        "/face/1/gestures/nod": [1],
        "/face/2/gestures/nod": [0],
        "/face/2/cues/smile": [0.5],
        "/face/2/scores/a%2Fb%20%C3%A9": [1.0],
        "/face/2/cues/eyes_closed": None,
    }
    assert {address: values.get(address) for address in expected} == expected
    assert {type(argument) for arguments in values.values() for argument in arguments} == {int, float, str}

    harness.service.pause_control.set_paused(True)
    assert receive_until(receiver, "/status", ["paused"])["/faces"] == [0]
    stop.set()
    assert receive_until(receiver, "/status", ["stopped"])["/faces"] == [0]
    thread.join()
    wait_until(lambda: harness.loop.pipeline.max_prediction_interval_seconds == inf)


def test_failed_lookup_names_the_setting(harness, monkeypatch):
    def fail_lookup(*_arguments, **_options):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", fail_lookup)
    with pytest.raises(EmosenseError, match=r"osc.host localhost.*not known"):
        build_osc_sender(harness.service).run(threading.Event())


def test_output_is_off_by_default(state_directory):
    with closing(ServiceHarness()) as harness:
        assert "osc" not in get_output_factories(harness.service)
