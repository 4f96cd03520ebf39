"""A module is a set of routes over the one core: a module with `add_routes(app, context)`."""
