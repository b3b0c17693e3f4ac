"""Why the API server refuses a pod. No pod exists then, so its refusal is all that there is to go by."""

import re

from jobscribe.diagnosis.finding import Finding, first_fit, quote

REASON = "PodsRefused"


def quota_exceeded(refusal: str, what: str) -> Finding | None:
    found = re.search(r"exceeded quota: (\S+), requested: (\S+), used: (\S+), limited: (\S+)", refusal)
    if not found:
        return None
    name, requested, used, limited = (part.replace(",", ", ") for part in found.groups())
    return Finding(
        REASON,
        f"ResourceQuota {name} has no room for the job's {what}: the next needs {requested}, "
        f"with {used} in use and a limit of {limited}.",
        f"Ask for less, wait for other pods to end, or have the quota raised: kubectl describe quota {name}",
        rule="QuotaExceeded",
        subject=f"quota {name}",
    )


def quota_needs_resources(refusal: str, what: str) -> Finding | None:
    if not (found := re.search(r"failed quota: (\S+): must specify (.*)", refusal)):
        return None
    return Finding(
        REASON,
        f"ResourceQuota {found[1]} admits only containers that state their resources, "
        f"and the job's {what} lack {found[2]}.",
        "Add them to the template, and apply the job again.",
        rule="QuotaNeedsResources",
        subject=f"quota {found[1]}",
    )


def pod_security(refusal: str, what: str) -> Finding | None:
    if not (found := re.search(r'violates PodSecurity "([^"]+)": (.*)', refusal)):
        return None
    return Finding(
        REASON,
        f"The namespace's Pod Security level, {found[1]}, refuses the job's {what}: {found[2]}.",
        "Mend the template's securityContext and apply the job again, or use another namespace.",
        rule="PodSecurity",
        subject=f"Pod Security level {found[1]}",
    )


def admission_policy(refusal: str, what: str) -> Finding | None:
    if not (found := re.search(r"""(webhook|ValidatingAdmissionPolicy) ["']([^"']+)["']""", refusal)):
        return None
    return Finding(
        REASON,
        f"The cluster refuses the job's {what}: {refusal}.",
        f"Do as the message says, or ask an administrator about {found[1]} {found[2]}.",
        rule="AdmissionRefused",
        subject=f"{found[1]} {found[2]}",
    )


RULES = (quota_exceeded, quota_needs_resources, pod_security, admission_policy)


def refusal_words(refusal: str) -> str:
    # Which pod was refused last is a matter of chance, and a condition's message must not change by chance.
    return quote(re.sub(r'^pods? "[^"]*" is forbidden: ', "", refusal))


def why_refused(refusal: str, what: str = "pods") -> Finding:
    words = refusal_words(refusal)
    finding = first_fit(RULES, words, what) or Finding(
        REASON,
        f"The cluster refuses the job's {what}: {words}.",
        "Mend what the message names. If that is in the template, apply the job again.",
        rule="AdmissionRefused",
    )
    return finding._replace(evidence=(f"The API server says: {words}",))
