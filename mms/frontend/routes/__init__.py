"""The handlers that `mms.frontend.route_table` names."""
