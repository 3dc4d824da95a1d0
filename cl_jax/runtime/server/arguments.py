"""The arguments that `cl-jax serve` and an export's `serve.py` share."""

import argparse


def add_server_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=int, default=8000, help="default: 8000")
    parser.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1, this machine only")
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--token", help="what clients must send; safer in CL_JAX_TOKEN")
    group.add_argument("--no-token", action="store_true", help="let anyone who reaches --host ask")
    parser.add_argument(
        "--allow-host",
        action="append",
        default=[],
        metavar="NAME",
        help="a proxy's name, for a server without a token",
    )
    parser.add_argument(
        "--threads", type=int, help="an export's cores (default: all it is allowed)"
    )
