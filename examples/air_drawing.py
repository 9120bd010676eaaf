"""Draw in the air: point with the index finger to draw, and open the hand to erase.

python air_drawing.py [VIDEO]    Uses the webcam by default. Escape quits, and saves drawing.png.
"""

import sys

from PIL import ImageDraw

import zoo
from zoo.prediction.preview import Preview

window, segments, previous_tips = Preview(), [], {}
for result in zoo.HandParser("fingerseg").track(sys.argv[1] if sys.argv[1:] else 0):
    tips = {}
    for hand in result.hands:
        if len(hand.raised) == 5:
            segments.clear()
        elif set(hand.raised) - {"thumb"} == {"index"}:
            tips[hand.id] = hand.fingers["index"].tip
            segments.append((previous_tips.get(hand.id, tips[hand.id]), tips[hand.id]))
    previous_tips, image = tips, result.image.copy()
    draw = ImageDraw.Draw(image)
    for segment in segments:
        draw.line(segment, "magenta", 5)
    window.show_frame(image)
    if not window.is_open:
        break
image.save("drawing.png")
