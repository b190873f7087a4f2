"""What the video examples produce. tests/cli/test_manual.py runs every example as a program."""

import tarfile
from functools import partial

import numpy as np
import pytest
from PIL import Image

from examples import vision_language, write_back
from tests.shell import pictures
from tests.video.media import clip, frames, inspect
from tests.video.mux.test_audio import add_beeps, audio_packets, beeps_in


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_loader_gives_the_frames_and_crops_that_it_names(tmp_path, torch):
    from examples import data_loader

    shard = data_loader.make_shard(tmp_path / "shard.tar")
    with tarfile.open(shard) as archive:
        archive.extractall(tmp_path, filter="data")
    decoded = {path.name: pictures(path) for path in tmp_path.glob("*.mp4")}
    torch.manual_seed(0)
    loader = data_loader.make_loader(shard)
    loader.timeout = 60  # A worker that hangs must fail the test.
    epochs = [list(loader), list(loader), list(loader)]
    choices = []
    for epoch in epochs:
        assert sorted(name for batch in epoch for name in batch["name"]) == sorted(decoded)
        for batch in epoch:
            assert batch["clip"].shape == (2, 8, 3, 112, 112)
            for name, data, indices, crop, is_flipped in zip(*batch.values(), strict=True):
                last = len(decoded[name]) - 1
                assert indices.tolist() == [min(int(indices[0]) + 2 * step, last) for step in range(8)]
                left, top, side, _ = crop.tolist()
                cut = decoded[name][indices.numpy(), top : top + side, left : left + side]
                wanted = np.stack([Image.fromarray(each).resize((112, 112)) for each in cut])
                found = 255 * (data.numpy().transpose(0, 2, 3, 1) * data_loader.STD + data_loader.MEAN)
                # Blue rises by 6 codes or more from each frame to the next.
                assert abs(found - (wanted[:, :, ::-1] if is_flipped else wanted)).mean(axis=(1, 2)).max() < 3
                choices.append((int(indices[0]), (left, top, side), bool(is_flipped)))
    starts, crops, flips = map(set, zip(*choices))
    assert len(starts) > 4 and len(crops) == 12 and flips == {False, True}


def test_each_picture_for_a_language_model_follows_its_own_time(tmp_path):
    picked = vision_language.pick_frames(vision_language.make_video(tmp_path / "colours.mp4"))
    *parts, question = vision_language.make_message(picked, "Why?")["content"]
    assert [part["text"] for part in parts[::2]] == [f"<{time} seconds>" for time in (0.2, 0.7, 1.2, 1.7, 2.2, 2.7)]
    images = np.stack([part["image"] for part in parts[1::2]])
    assert images.shape == (6, 12 * 28, 21 * 28, 3) and images.dtype == np.uint8 and question["text"] == "Why?"
    assert images.mean(axis=(1, 2)) == pytest.approx(np.repeat(255 * np.eye(3), 2, axis=0), abs=3)


def test_a_long_portrait_video_keeps_within_a_language_model_s_budget(tmp_path):
    source = clip(tmp_path / "in.mkv", frames(32, 60, 90), times=range(0, 32000, 1000))
    picked = vision_language.pick_frames(source.read_bytes())
    assert picked.data.shape == (16, 84, 56, 3) and picked.times == pytest.approx(range(1, 32, 2))


def test_a_model_s_output_has_the_source_s_sound(tmp_path):
    source = write_back.make_video(tmp_path / "flash.mp4")
    report = write_back.process(source, target := tmp_path / "negative.mp4")
    levels = pictures(target).mean(axis=(1, 2, 3))
    assert report.frames == 25 and levels == pytest.approx([215] * 15 + [35] + [215] * 9, abs=3)
    assert beeps_in(target) == pytest.approx([inspect(target).times[15]], abs=0.002)
    assert audio_packets(target) == audio_packets(source)


def test_a_model_s_output_keeps_uneven_times(tmp_path):
    sound = partial(add_beeps, beeps=[0.4], seconds=0.6, codec="flac")
    source = clip(tmp_path / "in.mkv", frames(), sound, times=[0, 33, 67, 150, 400, 560])
    write_back.process(source, target := tmp_path / "out.mkv")
    assert inspect(target).times == pytest.approx([0, 0.033, 0.067, 0.15, 0.4, 0.56])
    assert beeps_in(target) == pytest.approx([0.4], abs=0.002)
