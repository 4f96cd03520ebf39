from mms.cli import output, remote


def run(argv: list[str]) -> int:
    parser = remote.Command("rollback", "Pin the version below the one that answers, loading it if need be.")
    parser.add_argument("name", type=remote.model_name, metavar="NAME")
    arguments = parser.parse_args(argv)
    done = remote.Remote(arguments).call("POST", f"/models/{arguments.name}/rollback", timeout=None)
    output.print_result(arguments.json, done, done["status"])
    return 0
