from mms.cli import output, remote
from mms.core.errors import NoSuchModel


def run(argv: list[str]) -> int:
    parser = remote.Command("unload", "Unload models from a running server, once their requests have ended.")
    parser.add_argument("names", nargs="+", type=remote.model_name, metavar="NAME")
    parser.add_version("Default: every version.")
    arguments = parser.parse_intermixed_args(argv)
    server, missing = remote.Remote(arguments), []
    for name in dict.fromkeys(arguments.names):
        try:
            reply = server.call("DELETE", remote.model_path(name, arguments.version), timeout=None)
        except NoSuchModel as error:
            missing.append(error.message)
        else:
            output.print_result(arguments.json, {"modelName": name, **reply}, f"Unloaded {name}.")
    if missing:
        raise NoSuchModel(" ".join(missing))
    return 0
