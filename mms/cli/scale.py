from mms.cli import output, remote
from mms.settings.model import MODEL_SETTINGS


def run(argv: list[str]) -> int:
    parser = remote.Command("scale", "Set a model's number of instances, and wait until it has them.")
    parser.add_argument("name", type=remote.model_name, metavar="NAME")
    for flag, setting in (("count", "min_worker"), ("--max", "max_worker")):
        declaration = MODEL_SETTINGS[setting]
        parser.add_argument(flag, type=remote.checked(declaration.parse), metavar="N", help=declaration.help)
    parser.add_version("Default: every version.")
    arguments = parser.parse_args(argv)
    if arguments.max is not None and arguments.max < arguments.count:
        parser.error(f"--max cannot be less than {arguments.count}")
    server, name, version = remote.Remote(arguments), arguments.name, arguments.version
    change = {"min_worker": arguments.count, "max_worker": arguments.max, "synchronous": True}
    server.call("PUT", remote.model_path(name, version), timeout=None, json=change)
    described = server.call("GET", remote.model_path(name, "all"))
    models = [each for each in described if version in (None, each.get("modelVersion"))]
    ready = sum(worker["status"] == "READY" for each in models for worker in each["workers"])
    output.print_result(arguments.json, models, f"{name} has {ready} instance{'' if ready == 1 else 's'}.")
    return 0
