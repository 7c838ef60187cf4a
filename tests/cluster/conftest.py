from tests.cluster.isolation import is_isolated

collect_ignore = [] if is_isolated() else ["isolated"]
