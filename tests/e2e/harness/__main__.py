"""Installs or upgrades the chart on the cluster that the JOBSCRIBE_E2E_* variables name."""

from tests.e2e.harness import Chart, Target

target = Target.from_environment()
try:
    Chart(target).install()
except AssertionError as error:
    raise SystemExit(str(error)) from None
print(f"The operator runs {target.image}.")
