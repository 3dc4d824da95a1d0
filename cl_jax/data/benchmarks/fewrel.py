"""FewRel (Han et al. 2018) in the continual few-shot split."""

from cl_jax.data.benchmarks import sources
from cl_jax.data.benchmarks.relations import RelationSplit, split_files
from cl_jax.data.example import Benchmark

_URL = (
    "https://raw.githubusercontent.com/qcwthu/Continual_Fewshot_Relation_Learning/"
    "9d94a9ddc9de6300deec1d5bd434cda0a7a3f1eb/data/fewrel"
)
_SHA256 = {
    "relation_name.txt": "e2bf1364fdfe927045457c4627eaec64bf7cf8a5d7bdd145491dd3b101a99fd0",
    "rel_index.npy": "bf877a1b803646492899cf49abb456f7490ce38c92bdda46a341d0a6fcc563b8",
    "CFRLdata_10_100_10_2/rel_cluster_label_0.npy": (
        "c151437627b53ee383113a6c11f3a0934e35a249f721d0dc9d494066a9d368aa"
    ),
    "CFRLdata_10_100_10_2/test_0.txt": (
        "ac857cbc2d69ec997994d2d745dedd8bd1d3fc869a3f3415f48dd8d60152b2ee"
    ),
    "CFRLdata_10_100_10_2/train_0.txt": (
        "375e5d624d2f2f72d6db476810c26066330872b24e573730fe0bd3afc2353d16"
    ),
    "CFRLdata_10_100_10_5/rel_cluster_label_0.npy": (
        "5107e26201ce9a46370ac25d10c8dc6c640cc9221c9f7a12ece49751415d40d1"
    ),
    "CFRLdata_10_100_10_5/test_0.txt": (
        "6d6f14ce646b986ba3a600c10826ac7e61a42be8e1885d250fdbf83e35db8727"
    ),
    "CFRLdata_10_100_10_5/train_0.txt": (
        "af862bd183852ee5dd8be0fe1b85db0b1c520697f7b0f68a6f2e0ef25eca4dfe"
    ),
    "CFRLdata_10_100_10_10/rel_cluster_label_0.npy": (
        "523fb74d4f51535bfd5af755f775a87adcaa3b36c1b9ba39d1d29a77c9dc04f1"
    ),
    "CFRLdata_10_100_10_10/test_0.txt": (
        "ebdd25c6bc7e898141f37b73438fbc919b893c033b3d383ec622ca8d8b4e181e"
    ),
    "CFRLdata_10_100_10_10/train_0.txt": (
        "2d7e9cd137bd38bb5f96e4039b50cb6c6c708fd07f482ff1eac84676f2d59276"
    ),
}


class Fewrel(RelationSplit):
    """Eighty Wikidata relations in eight tasks of ten."""


def load(directory: str | None, shots: int, protocol: str) -> Benchmark:
    """Reads a local copy if there is one, and otherwise downloads the files that it needs."""
    folder = sources.local_copy("fewrel", directory) or sources.download(
        "fewrel", {name: (f"{_URL}/{name}", _SHA256[name]) for name in split_files(shots).values()}
    )
    return Fewrel(folder, shots).benchmark(shots, protocol)
