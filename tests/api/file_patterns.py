"""Patterns for logging.files. Both parse_job and the API server are given them."""

GOOD = [
    "/opt/app/logs/*.log",
    "/var/log/app.log",
    "/tmp/**",
    "/usr/local/tomcat/logs/**/catalina.[0-9]?",
    "/data/w$(JOBSCRIBE_WORKER_ID)/é ü.log",
]
# Each with words of its refusal.
BAD = {
    "": "absolute path",
    "logs/*.log": "absolute path",
    "/opt/logs/": "absolute path",
    "/opt//a.log": "absolute path",
    "/opt/a.log\n": "absolute path",
    "/opt/../etc/a": "cannot hold . or ..",
    "/opt/$(HOME)/a": "no variable but",
    "/opt/*.{log,txt}": "no braces",
    "/opt/**.log": "only between slashes",
    "/app.log": "folder of its own",
    "/*/logs/a.log": "folder of its own",
    "/usr/*/a.log": "folder of its own",
    "/etc/a.log": "folder of its own",
    "/proc/1/fd/1": "folder of its own",
    "/.jobscribe/token/*": "folder of its own",
    "/a" * 17: "too deep",
}
