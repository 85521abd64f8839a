"""TensorBoard's events, read back from their records."""

import struct

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import masked_crc32c

from uatr_jax.runs import RunDir

FIGURES = st.dictionaries(st.text(max_size=9).map("train_{}".format), st.floats(width=32))


def events_in(data):
    while data:
        size, of_size = struct.unpack("<QI", data[:12])
        event, (of_event,) = data[12 : 12 + size], struct.unpack_from("<I", data, 12 + size)
        assert (of_size, of_event) == (masked_crc32c(data[:8]), masked_crc32c(event))
        yield Event.FromString(event)
        data = data[16 + size :]


@given(epoch=st.integers(2, 10**6), figures=FIGURES)
def test_an_epoch_can_be_read_as_soon_as_it_is_logged(tmp_path, epoch, figures):
    with RunDir(tmp_path).metrics_log([{"epoch": 1, "train_loss": 0.5}]) as log:
        log({"epoch": epoch, **figures})
        [file] = tmp_path.glob("tensorboard/events.out.tfevents.*")
        opening, earlier, latest = events_in(file.read_bytes())
    assert opening.file_version == "brain.Event:2"
    assert (earlier.step, latest.step) == (1, epoch)
    assert abs(latest.wall_time - file.stat().st_mtime) < 60
    np.testing.assert_equal({one.tag: one.simple_value for one in latest.summary.value}, figures)
