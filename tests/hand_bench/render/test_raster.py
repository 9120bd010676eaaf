import numpy as np

from hand_bench.render.raster import rasterize

SQUARE = np.array([[0, 2, 1], [0, 3, 2]], np.uint16)


def square(left, right, depth):
    """From `left` to `right` in the image, both across and down."""
    return [
        (x * depth / 100, y * depth / 100, depth)
        for x, y in ((left, left), (right, left), (right, right), (left, right))
    ]


def rasterize_faces(vertices, faces, solid_count=0):
    return rasterize(np.array(vertices, np.float32), faces, solid_count, 100, np.zeros(2), (16, 16))


def test_depth_test_keeps_nearest_surface():
    expected = np.zeros((16, 16))
    expected[2:10, 2:10] = 1 / 2
    expected[6:13, 6:13] = 1
    far, near = square(2.4, 10.4, 2), square(5.6, 12.6, 1)
    for vertices in (far + near, near + far):
        np.testing.assert_allclose(
            rasterize_faces(vertices, np.vstack([SQUARE, SQUARE + 4])).inverse_depth, expected
        )


def test_pixels_on_an_edge_are_partly_covered():
    fragments, covered = rasterize_faces(square(2.4, 10.4, 1), SQUARE), np.zeros((16, 16))
    np.add.at(covered, tuple(fragments.indices[:, :2].T), fragments.weights[:, 3])
    np.testing.assert_allclose(covered[5, 1:12], [0, 2 / 3, 1, 1, 1, 1, 1, 1, 1, 1 / 3, 0], atol=1e-6)


def test_barycentric_weights_are_perspective_correct():
    vertices = np.array([(0, 0, 1), (0, 0.45, 3), (0.3, 0, 2)])
    fragments = rasterize_faces(vertices, np.array([[0, 1, 2]], np.uint16))
    central = fragments.indices[:, 3] == 1
    points = fragments.weights[central, :3] @ vertices
    assert len(points) > 50
    np.testing.assert_allclose(
        100 * points[:, :2] / points[:, 2:], fragments.indices[central, 1::-1] + 0.5, atol=1e-3
    )


def test_back_faces_and_points_behind_camera_are_culled():
    assert len(rasterize_faces(square(2, 10, 1), SQUARE, solid_count=2).indices)
    assert not len(rasterize_faces(square(2, 10, 1), SQUARE[:, ::-1].copy(), solid_count=2).indices)
    assert not len(rasterize_faces(square(2, 10, -1), SQUARE).indices)
