from mms.cli import release, remote
from mms.settings import parsers


def run(argv: list[str]) -> int:
    parser = remote.Command("pin", "Send all of a model's requests to one version, loading it if need be.")
    parser.add_argument("name", type=remote.model_name, metavar="NAME")
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("version", nargs="?", type=remote.checked(parsers.version), metavar="VERSION")
    which.add_argument("--clear", action="store_true", help="Follow the highest version again.")
    arguments = parser.parse_args(argv)
    cleared: dict[str, object] = {"version_policy": "highest", "default_version": None, "traffic": None}
    return release.change(arguments, cleared if arguments.clear else {"default_version": arguments.version})
