"""The live window of `predict --show`. It uses Tk, since headless OpenCV has no GUI."""

import time
from collections import deque

from PIL import Image, ImageDraw, ImageFont

from hand_bench.errors import HandBenchError

_RATE_FRAME_COUNT = 30


class Preview:
    """A window that shows one image after another, until the user closes it or presses Escape or Q."""

    def __init__(self) -> None:
        try:
            import tkinter
        except ImportError as error:
            raise HandBenchError(
                "--show needs Tk, which this Python lacks. Install it (on Debian and Ubuntu, the package "
                "python3-tk), or omit --show."
            ) from error
        try:
            self.window = tkinter.Tk()
        except tkinter.TclError as error:
            raise HandBenchError(f"--show needs a display ({error}). Omit it.") from error
        self.window.title("hand-bench")
        self.window.protocol("WM_DELETE_WINDOW", self.close)
        for key in ("<Escape>", "q"):
            self.window.bind(key, lambda _: self.close())
        self.label = tkinter.Label(self.window, borderwidth=0)
        self.label.pack()
        self.is_open = True
        self.times: deque[float] = deque(maxlen=_RATE_FRAME_COUNT)

    def show_frame(self, image: Image.Image) -> None:
        """Show a video's frame, with the rate at which the last frames came."""
        self.times.append(time.perf_counter())
        seconds = self.times[-1] - self.times[0]
        self._show(image, f"{(len(self.times) - 1) / seconds:.1f} frames a second" if seconds else "")

    def show_image(self, image: Image.Image, name: str, seconds: float = 1) -> None:
        """Show a still image for long enough to be seen."""
        self.times.clear()
        self._show(image, name)
        end = time.perf_counter() + seconds
        while self.is_open and time.perf_counter() < end:
            time.sleep(0.02)
            self.window.update()

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self.window.destroy()

    def _show(self, image: Image.Image, caption: str) -> None:
        from PIL import ImageTk

        if not self.is_open:
            return
        image = image.copy()
        image.thumbnail((0.9 * self.window.winfo_screenwidth(), 0.9 * self.window.winfo_screenheight()))
        ImageDraw.Draw(image).text(
            (8, 6), caption, "white", ImageFont.load_default(16), stroke_width=2, stroke_fill="black"
        )
        self.photo = ImageTk.PhotoImage(image, master=self.window)  # Tk keeps no reference of its own
        self.label.configure(image=self.photo)
        self.window.title(f"hand-bench: {caption}")
        self.window.update()
