"""logging.propertiesFrom, with a real JVM."""

import base64
import json

import yaml

from jobscribe.record.layout import MASTER
from tests.e2e.harness import ROOT, Manifest, pod_spec
from tests.e2e.harness.kubectl import eventually

OURS = "-Djava.util.logging.config.file=/.jobscribe/jvm/logger.properties"
IMAGES_OWN = "-XX:+UseSerialGC -XX:TieredStopAtLevel=1"


def config_map(name: str, **fields: object) -> Manifest:
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, **fields}


def test_example_sets_levels_for_java_and_python_and_outlives_its_config_map(namespace, jvm_jobs, ask):
    config, manifest = yaml.safe_load_all((ROOT / "manifests/examples/jvm.yaml").read_text())
    for role in manifest["spec"]["master"], *manifest["spec"]["workers"]:
        role["template"]["spec"]["containers"][0]["image"] = jvm_jobs.image

    followed = ask("run", "-f", "-", stdin=yaml.safe_dump_all([config, manifest]).encode()).out.decode()

    job = namespace.job("jvm")
    master = job.log(MASTER).decode()
    assert f"Picked up JAVA_TOOL_OPTIONS: -Dgreeting=hello {OURS}\n" in master
    assert " FINE app.Master - The greeting is hello\n" in master
    assert " WARNING org.apache.zookeeper.ClientCnxn - The session has expired\n" in master
    assert "Opening a socket" not in master
    assert b"INFO:org.apache.zookeeper:Opening a socket\n" in job.log(0)
    namespace.kubectl("delete", "djob/jvm", "configmap/jvm-logging")
    for shown in followed, ask("logs", "jvm").out.decode():
        assert shown.count("DEBUG:app.worker:Calling the master") == 2 and "Opening a socket" not in shown
    assert ask("logs", "jvm", "--level", "all").out.count(b"Opening a socket") == 2


def test_waits_for_a_usable_file_and_then_keeps_every_kind_of_java_tool_options(namespace, jvm_jobs, ask):
    kubectl = namespace.kubectl
    show = 'echo "$JAVA_TOOL_OPTIONS"; cat /.jobscribe/jvm/logger.properties'
    manifest = jvm_jobs.shell("options", show, logging={"propertiesFrom": {"name": "levels"}})
    manifest["spec"]["workers"] = [json.loads(json.dumps(manifest["spec"]["workers"][0])) for _ in range(3)]
    one_key = {"configMapKeyRef": {"name": "options", "key": "one"}}
    pod_spec(manifest, 1)["containers"][0]["env"] = [{"name": "JAVA_TOOL_OPTIONS", "valueFrom": one_key}]
    pod_spec(manifest, 2)["containers"][0]["envFrom"] = [{"configMapRef": {"name": "options"}}]
    kubectl.apply(config_map("options", data={"one": "-Da=1", "JAVA_TOOL_OPTIONS": "-Db=2"}))
    job = namespace.submit(manifest)

    assert "ConfigMap levels, which does not exist" in ask.why_held(job, "ConfigMapMissing")["verdict"]
    kubectl.apply(config_map("levels", data={"logging.properties": "app.level=LOUD"}))
    eventually(lambda: "one that it has: logging.properties" in ask.why(job)["next"], "the key to be missed")
    kubectl.apply(config_map("levels", data={"logger.properties": ".level=INFO\napp.level=LOUD"}))
    assert (
        '"app.level" the unknown level "LOUD", on line 2' in ask.why_held(job, "PropertiesInvalid")["verdict"]
    )
    assert job.pods() == []
    head = "handlers=\r\njava.util.logging.SimpleFormatter.format=$(JOBSCRIBE_JOB) $$ %5$s\r\n"
    latin = base64.b64encode(f"{head}café.level:900\r\n".encode("latin-1")).decode()
    kubectl.apply(config_map("levels", binaryData={"logger.properties": latin}))
    job.wait_complete()

    file = f"{head}caf\\u00e9.level=900\n"
    for worker, theirs in enumerate([IMAGES_OWN, "-Da=1", "-Db=2"]):
        assert job.log(worker).decode() == f"{theirs} {OURS}\n{file}"
    assert json.loads(job.record("run.json"))["plan"]["levels"] == {"café": "WARNING"}
    kubectl("delete", "djob/options", "configmap/levels")
    again = ask("rerun", "options", "-w", "0").out.decode()
    assert again.splitlines() == [f"{IMAGES_OWN} {OURS}", *file.splitlines()]
