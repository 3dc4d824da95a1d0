"""An export's code: a copy of `cl_jax.runtime`, and the small files that start it."""

import hashlib
from pathlib import Path

from cl_jax import runtime

_ENTRY = '''"""{summary}"""

import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
sys.path.append(str(FOLDER))

'''
_PREDICTOR = """from {package}.errors import UserError  # noqa: E402
from {package}.export import load  # noqa: E402

__all__ = ["UserError", "load"]
"""
_SERVE = """from {package}.server.command import serve_export  # noqa: E402

if __name__ == "__main__":
    sys.exit(serve_export(FOLDER))
"""
_REQUIREMENTS = "numpy>=2\nonnxruntime>=1.24\nsentencex>=1.0.32\ntokenizers>=0.22\n"
_SERVER_REQUIREMENTS = """-r requirements.txt
fastapi>=0.115
httptools>=0.6
prometheus-client>=0.20
py3langid>=0.4
uvicorn>=0.30
"""
_DOCKERFILE = """# docker build -t model . && docker run -p 8000:8000 -e CL_JAX_TOKEN model
FROM python:3.11-slim
WORKDIR /model
COPY requirements.txt requirements-serve.txt ./
RUN pip install --no-cache-dir -r requirements-serve.txt
COPY . .
USER nobody
EXPOSE 8000
ENTRYPOINT ["python", "serve.py", "--host", "0.0.0.0", "--port", "8000"]
"""


def write(folder: Path) -> None:
    """The copy is named by its content, so exports of different releases can load together."""
    root = Path(runtime.__file__).parent
    sources = {path.relative_to(root): path.read_bytes() for path in sorted(root.rglob("*.py"))}
    package = "runtime_" + hashlib.sha256(b"".join(sources.values())).hexdigest()[:8]
    for name, source in sources.items():
        copy = folder / package / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(source)
    texts = {
        "predictor.py": _ENTRY.format(summary="`load(FOLDER).predict(rows)`. See README.md.")
        + _PREDICTOR.format(package=package),
        "serve.py": _ENTRY.format(summary="`python serve.py --port 8000` answers over HTTP.")
        + _SERVE.format(package=package),
        "requirements.txt": _REQUIREMENTS,
        "requirements-serve.txt": _SERVER_REQUIREMENTS,
        "Dockerfile": _DOCKERFILE,
    }
    for file_name, text in texts.items():
        (folder / file_name).write_text(text, encoding="utf-8")
