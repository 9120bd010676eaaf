import errno
import json
import signal
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import zoo
from hand_bench import HandBenchError, get_schema, read_mask
from hand_bench.inference.results import Result
from zoo.prediction import batch
from zoo.prediction.blur import hide_hands
from zoo.prediction.files import Outputs
from zoo.prediction.outputs import Style, write_video
from zoo.prediction.video_io import open_video_writer, read_video

FINGER = get_schema("finger")
FORMATS = [
    ("a.mp4", "libx264"),
    ("a.mkv", "libx264"),
    ("a.webm", "libvpx"),
    ("a.avi", "mpeg4"),
]


def is_similar(image, expected):
    return np.shape(image) == np.shape(expected) and np.abs(np.asarray(image, int) - expected).mean() < 4


@pytest.mark.parametrize(("name", "codec"), [*FORMATS, ("a.mov", "libx264"), ("a.m2ts", "libx264")])
def test_read_video_decodes_common_formats(tmp_path, make_video, picture, name, codec):
    frames = list(read_video(make_video(tmp_path / name, codec=codec)))
    assert [frame.seconds for frame in frames] == pytest.approx([0, 0.1, 0.2])
    assert is_similar(frames[-1].image, picture)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("flipped", [False, True])
def test_read_video_applies_display_matrix(tmp_path, make_video, picture, degrees, flipped):
    frame, *_ = read_video(make_video(tmp_path / "phone.mov", turn=(degrees, flipped)))
    upright = np.rot90(picture, degrees // 90)
    assert is_similar(frame.image, upright[:, ::-1] if flipped else upright)


@pytest.mark.parametrize(("aspect", "width"), [(Fraction(3, 2), 96), (Fraction(50), 64)])
def test_read_video_applies_plausible_pixel_aspect(tmp_path, make_video, aspect, width):
    frame, *_ = read_video(make_video(tmp_path / "wide.mp4", aspect=aspect))
    assert frame.image.size == (width, 48)


@pytest.mark.parametrize("extra", [0, 6])
@pytest.mark.parametrize("frame", [3, 4])
@pytest.mark.parametrize(("name", "codec"), FORMATS)
def test_truncated_file_raises(tmp_path, make_video, cut_video, name, codec, frame, extra):
    path = cut_video(make_video(tmp_path / name, range(0, 700, 100), codec=codec), frame, extra)
    with pytest.raises(HandBenchError, match=f"{name} is truncated"):
        list(read_video(path))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize("times", [(0, 100, 200), (5000, 5033, 5900, 7000)])
def test_longer_audio_and_uneven_timestamps_are_not_truncation(tmp_path, make_video, name, times):
    assert len(list(read_video(make_video(tmp_path / name, times, sound=3, bf="2")))) == len(times)


@pytest.mark.parametrize(("name", "codec"), FORMATS[:3])
def test_packets_before_the_first_keyframe_are_skipped(tmp_path, make_video, name, codec):
    whole = make_video(tmp_path / name, range(0, 2000, 100), codec=codec, g="10", keyint_min="10")
    with av.open(whole) as source, av.open(tmp_path / f"late-{name}", "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in list(source.demux())[2:-1]:
            packet.stream = stream
            target.mux(packet)
    assert len(list(read_video(tmp_path / f"late-{name}"))) == 10


@pytest.mark.parametrize(
    "options",
    [{}, {"colorspace": "ycgco"}, {"colorspace": "bt2020c"}, {"color_trc": "3", "color_primaries": "3"}],
)
def test_invalid_metadata_is_ignored(tmp_path, make_video, options):
    path = make_video(tmp_path / "odd.mp4", **options)
    path.write_bytes(path.read_bytes().replace(b"a title", b"a t\xff\xfele"))
    assert len(list(read_video(path))) == 3


def test_overlay_is_portable_h264_with_source_colors_and_timestamps(tmp_path, picture):
    image, mask = Image.fromarray(picture).resize((161, 121), 0), np.zeros((121, 161), np.uint8)
    mask[:, 100:] = 4
    times, path = [0, 0.033, 0.5, 0.54, 2], tmp_path / "out.mp4"
    results = [Result([], FINGER, mask, np.asarray(image), time) for time in times]
    assert write_video(results, "in.mp4", Outputs(path), Style()) == 5
    frames = list(read_video(path))
    assert [frame.seconds for frame in frames] == pytest.approx(times, abs=1e-3)
    assert is_similar(frames[-1].image.crop((0, 0, 161, 121)), np.asarray(results[0].overlay()))
    assert frames[0].image.height > 140  # the legend
    with av.open(path) as file:
        codec = file.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
        assert 2 <= file.duration / av.time_base < 2.1
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")


def test_frame_of_another_size_is_letterboxed(tmp_path):
    with open_video_writer(tmp_path / "out.mp4") as video:
        video.write_frame(np.full((48, 96, 3), 255, np.uint8), 0)
        video.write_frame(np.full((96, 48, 3), 255, np.uint8), 1)
    _, last = read_video(tmp_path / "out.mp4")
    assert last.image.convert("L").point(lambda level: level > 127).getbbox() == (36, 0, 60, 48)


def test_concatenated_transport_streams_lose_no_frame(tmp_path, make_video):
    parts = [make_video(tmp_path / "part.m2ts", range(t, t + 300, 100)).read_bytes() for t in (0, 300)]
    (tmp_path / "joined.m2ts").write_bytes(b"".join(parts))
    assert len(list(read_video(tmp_path / "joined.m2ts"))) == 6


def test_blur_covers_neighboring_frames_of_other_sizes():
    def make_result(side, has_hand):
        stripes, mask = np.zeros((side, side, 3), np.uint8), np.zeros((side, side), np.uint8)
        stripes[:, ::2] = 200
        mask[side * 6 // 10 : side * 8 // 10, side * 6 // 10 : side * 8 // 10] = 4 * has_hand
        return Result([], FINGER, mask, stripes)

    before, _, after = (
        np.asarray(picture, int)
        for _, picture in hide_hands(
            [make_result(100, False), make_result(200, True), make_result(400, False)]
        )
    )
    assert np.abs(np.diff(before[60:80, 60:80], axis=1)).max() < 20
    assert np.abs(np.diff(after[240:320, 240:320], axis=1)).max() < 20


def test_write_error_names_the_real_file_and_leaves_nothing(cli, model, tmp_path, make_video, monkeypatch):
    def fail(_):
        raise av.FFmpegError(errno.EIO, "Input/output error")

    monkeypatch.setattr("zoo.prediction.video_io.VideoWriter.flush", fail)
    clip, out = make_video(tmp_path / "a.mp4"), tmp_path / "out"
    status, _, err = cli(
        "predict", clip, "--out", out, "--model", model, "--masks", "--hands", "--table", out / "a.csv"
    )
    assert status == 1
    assert str(out / "overlays/a.mp4") in err and "partial" not in err
    assert not list(out.iterdir())


def test_predict_accepts_videos_among_images(cli, model, tmp_path, make_video, picture):
    (directory := tmp_path / "in").mkdir()
    clip, out = make_video(directory / "my clip: 1.MOV"), tmp_path / "out"
    Image.fromarray(picture).save(directory / "photo.png")
    arguments = ["predict", directory, "--out", out, "--model", model, "--video-masks", "--hands"]
    assert cli(*arguments)[0] == 0
    assert len(list(read_video(out / "overlays" / "my clip: 1.mp4"))) == 3
    assert (out / "overlays" / "photo.jpg").exists()
    masks, expected = out / "masks" / clip.stem, list(zoo.HandParser(model).track(clip))
    assert np.array_equal(read_mask(masks / "000002.png"), expected[2].mask)
    stored = json.loads((out / "hands" / "my clip: 1.json").read_text())
    assert (stored["format"], stored["source"]) == (1, clip.name)
    assert [(frame["frame"], frame["seconds"]) for frame in stored["frames"]] == [(0, 0), (1, 0.1), (2, 0.2)]
    assert stored["frames"][2]["hands"] == [hand.to_json() for hand in expected[2].hands]

    make_video(clip, (0, 100))
    assert "--overwrite" in cli(*arguments)[2]
    assert cli(*arguments, "--overwrite")[0] == 0
    assert sorted(path.name for path in masks.iterdir()) == ["000000.png", "000001.png"]


def test_unreadable_videos_are_reported_and_skipped(cli, model, tmp_path, make_video):
    data = make_video(tmp_path / "good.mp4", range(0, 3000, 100)).read_bytes()
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "cut.mp4").write_bytes(data[:-200])
    (tmp_path / "playlist.mp4").write_text("ffconcat version 1.0\nfile good.mp4\n")
    status, _, err = cli("predict", tmp_path, "--out", tmp_path / "out", "--model", model)
    assert status == 1
    assert all(f"{name}.mp4" in err for name in ("empty", "cut", "playlist")), err
    assert [path.name for path in (tmp_path / "out" / "overlays").iterdir()] == ["good.mp4"]


@pytest.mark.parametrize("options", [[], ["--blur"]])
def test_camera_records_for_the_given_seconds(cli, model, camera, tmp_path, options):
    status, out, err = cli(
        "predict", "--camera", 0, "--out", tmp_path, "--model", model, "--seconds", 1e-9, *options
    )
    assert status == 0, err
    assert "Wrote 2 frames" in out
    assert len(list(read_video(tmp_path / "overlays/camera.mp4"))) == 2


def test_failed_camera_exits_1_and_keeps_its_frames_under_another_name(cli, model, camera, tmp_path):
    out = tmp_path / "out"
    status, _, err = cli(
        "predict", "--camera", 0, "--out", out, "--model", model, "--hands", "--table", out / "a.csv"
    )
    assert status == 1
    assert "Camera 0 failed" in err
    table, hands, video = paths = sorted(path for path in out.rglob("*") if path.is_file())
    assert all("incomplete" in path.name and str(path) in err for path in paths)
    assert len(list(read_video(video))) == len(json.loads(hands.read_text())["frames"]) == 20
    assert table.read_text().startswith("source,frame_index")


def test_ctrl_c_finalizes_the_recording(cli, model, camera, tmp_path, monkeypatch, picture):
    frames, handler, read_camera = [], signal.getsignal(signal.SIGINT), batch.read_camera

    def read_until_interrupt(index):
        for frame in read_camera(index):
            frames.append(frame)
            if len(frames) == 4:
                signal.raise_signal(signal.SIGINT)
            yield frame

    monkeypatch.setattr(batch, "read_camera", read_until_interrupt)
    assert cli("predict", "--camera", 0, "--out", tmp_path, "--model", model)[0] == 0
    assert len(list(read_video(tmp_path / "overlays/camera.mp4"))) == 4
    assert is_similar(frames[0].pixels, picture)  # RGB, not OpenCV's order
    assert signal.getsignal(signal.SIGINT) is handler


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give either"),
        (["--camera", 0, "a.mp4"], "Give either"),
        (["--camera", 0, "--seconds", "nan"], "above 0"),
        (["--camera", 1], "Camera 1 gives no image"),
    ],
)
def test_invalid_camera_options_exit_1(cli, model, camera, tmp_path, arguments, message):
    status, _, err = cli("predict", "--out", tmp_path / "out", "--model", model, *arguments)
    assert status == 1
    assert message in err
    assert not list(tmp_path.glob("out/*/*"))
