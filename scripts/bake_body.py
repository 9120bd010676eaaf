"""Bake the renderer's body, hand_bench/render/body.npz.

    pip install anny==0.6.2
    python scripts/bake_body.py

The mesh, rig and masks are the MakeHuman community's (CC0), as packaged in NAVER's Anny (Apache-2.0).
"""

from pathlib import Path

import anny
import numpy as np
import torch
from PIL import Image
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from hand_bench.io.files import write_atomically
from hand_bench.render.body import ASSET, FORMAT, TEST_SHAPES, TRAIN_SHAPES, UNIT
from hand_bench.render.geometry import compute_vertex_normals

BONES_A_VERTEX = 4


def phenotypes(count: int) -> dict[str, torch.Tensor]:
    """Teenagers to old people, alternately male and female, spread evenly over each trait."""
    rng = np.random.default_rng(0)

    def spread(low: float, high: float) -> np.ndarray:
        return rng.permutation(np.linspace(low, high, count))

    ancestry = rng.dirichlet([0.5] * 3, count).T
    traits = {
        "gender": np.abs(np.arange(count) % 2 - spread(0, 0.15)),
        "age": spread(0.5, 1.0),
        "muscle": spread(0.15, 0.85),
        "weight": spread(0.2, 1.0),
        "height": spread(0.3, 0.6),
        "proportions": spread(0.1, 0.8),
        "cupsize": spread(0.3, 0.8),
        **dict(zip(("african", "asian", "caucasian"), ancestry, strict=True)),
    }
    return {name: torch.tensor(values) for name, values in traits.items()}


def adjacency(faces: np.ndarray) -> sparse.csr_array:
    edges = sparse.coo_array((np.ones(faces.size), (faces.ravel(), np.roll(faces, 1, 1).ravel())))
    return ((edges + edges.T) > 0).astype(float).tocsr()


def draped(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """The surface that cloth takes: it bridges hollows and hides small bumps."""
    neighbours = adjacency(faces)
    degree = neighbours.sum(1)[:, None]
    cloth = vertices
    for _ in range(6):
        cloth = cloth + 0.5 * (neighbours @ cloth / degree - cloth)
        cloth = cloth - 0.45 * (neighbours @ cloth / degree - cloth)
    for _ in range(30):
        normals = compute_vertex_normals(cloth.astype(np.float32), faces)
        outward = ((neighbours @ cloth / degree - cloth) * normals).sum(1, keepdims=True)
        cloth = cloth + 0.7 * normals * outward.clip(0)
    return cloth


def vertex_mask(model: anny.Anny, name: str) -> np.ndarray:
    """One of MakeHuman's texture masks, read at each vertex."""
    path = Path(anny.__file__).parent / f"data/mpfb2/textures/mpfb_{name}.jpg"
    image = np.asarray(Image.open(path).convert("L"))
    uv = model.texture_coordinates[model.face_texture_coordinate_indices].numpy().reshape(-1, 2)
    x, y = (np.abs(uv - [0, 1]) * (len(image) - 1)).round().astype(int).T
    mask = np.zeros(len(model.template_vertices), np.uint8)
    np.maximum.at(mask, model.faces.numpy().ravel(), image[y, x])
    return mask


def main() -> None:
    model = anny.Anny(skinning_method="lbs", phenotypes="all")
    average, people = model(), model(phenotype_kwargs=phenotypes(TRAIN_SHAPES + TEST_SHAPES))
    vertices = torch.cat([average["rest_vertices"], people["rest_vertices"]]).numpy()
    poses = torch.cat([average["rest_bone_poses"], people["rest_bone_poses"]]).numpy()
    faces = model.faces.numpy().astype(np.int32)

    # Toes and eyes never move: their weights go to the foot and the head.
    labels = list(model.bone_labels)
    names = [name for name in labels if not name.startswith(("toe", "eye"))]
    owners = [
        names.index(name if name in names else "head" if name.startswith("eye") else f"foot{name[-2:]}")
        for name in labels
    ]
    weights = np.zeros((vertices.shape[1], len(names)))
    rows = np.arange(len(weights))[:, None]
    np.add.at(weights, (rows, np.take(owners, model.vertex_bone_indices)), model.vertex_bone_weights.numpy())
    bones = np.argsort(-weights, 1)[:, :BONES_A_VERTEX]
    weights = weights[rows, bones] / weights[rows, bones].sum(1, keepdims=True)
    kept = [labels.index(name) for name in names]
    parents = [0, *(owners[model.bone_parents[bone]] for bone in kept[1:])]
    joints, frames = poses[:, kept][..., :3, 3], poses[0, kept, :3, :3]

    # Each fingertip becomes a joint, just inside the finger's end.
    for name in [f"finger{finger}-3.{side}" for side in "LR" for finger in range(1, 6)]:
        bone = names.index(name)
        own = np.flatnonzero(bones[:, 0] == bone)
        end = own[np.argsort(vertices[0, own] @ frames[bone, :, 1])[-12:]]
        tip = 0.9 * vertices[:, end].mean(1) + 0.1 * joints[:, bone]
        joints = np.concatenate([joints, tip[:, None]], 1)
        frames = np.concatenate([frames, frames[[bone]]])
        names.append(name.replace("-3", "-4"))
        parents.append(bone)

    _, piece = connected_components(adjacency(faces))
    sizes = np.bincount(piece)[piece]
    tongue = (sizes != sizes.min()) & (sizes != sizes.max())  # neither an eye nor the body
    cloth = np.stack([draped(shape, faces) for shape in vertices[1:]]) - vertices[1:]
    cloth[:, [names[bone].startswith(("head", "finger", "foot")) for bone in bones[:, 0]]] = 0
    with write_atomically(ASSET) as temporary:
        np.savez_compressed(
            temporary,
            format=FORMAT,
            template=vertices[0].astype(np.float32),
            shape_offsets=((vertices[1:] - vertices[0]) / UNIT).round().astype(np.int16),
            cloth_offsets=(cloth / UNIT).round().astype(np.int16),
            faces=faces[~tongue[faces[:, 0]]].astype(np.uint16),
            names=names,
            parents=np.array(parents, np.uint8),
            joints=joints,
            frames=frames,
            bones=bones.astype(np.uint8),
            weights=weights.astype(np.float16),
            nails=vertex_mask(model, "fingernails"),
        )
    print(f"Wrote {ASSET} ({ASSET.stat().st_size / 1e6:.1f} MB)")


if __name__ == "__main__":
    main()
