"""A local run's logger.properties, which is a plain file where a pod has a mount."""

from pathlib import Path

from jobscribe.api import properties
from jobscribe.api.job import Job


def java_options(job: Job, folder: Path) -> str:
    """Writes the file, if the job has one."""
    source = job.spec.logging.properties_from
    if not source or (for_jvm := source.for_jvm) is None:
        return ""
    path = folder / properties.FILE_NAME
    path.write_bytes(for_jvm.encode())
    return properties.java_option(str(path))
