from mms.cli import release, remote
from mms.settings import parsers


def run(argv: list[str]) -> int:
    parser = remote.Command(
        "traffic", "Share a model's requests among its versions, or show how they are shared."
    )
    add = parser.add_argument
    add("name", type=remote.model_name, metavar="NAME")
    add(
        "traffic",
        nargs="?",
        type=remote.checked(parsers.weights),
        metavar="WEIGHTS",
        help="Such as 1:90,2:10.",
    )
    add(
        "--shadow",
        type=remote.checked(parsers.version),
        metavar="VERSION",
        help="It gets copies. `none` ends that.",
    )
    arguments = parser.parse_intermixed_args(argv)
    given = {"traffic": arguments.traffic, "shadow": arguments.shadow}
    return release.change(arguments, {key: value for key, value in given.items() if value})
