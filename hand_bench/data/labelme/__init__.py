"""LabelMe's JSON files, read and written without labelme itself."""

from hand_bench.data.labelme.reading import read_labelme

__all__ = ["read_labelme"]
