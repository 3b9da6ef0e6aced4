"""Asking the API server who this account is, and what it may do. Every account may ask."""

from lbsync.kube import errors
from lbsync.kube.client import Kube
from lbsync.kube.resources import ACCESS_REVIEWS, SELF_REVIEWS, Resource


async def may(
    kube: Kube, verb: str, resource: Resource, *, namespace: str, name: str = "", sub: str = ""
) -> bool:
    attributes = {
        "group": resource.group,
        "resource": resource.plural,
        "subresource": sub,
        "verb": verb,
        "name": name,
        "namespace": namespace,
    }
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "spec": {"resourceAttributes": attributes},
    }
    return (await kube.create(ACCESS_REVIEWS, review)).get("status", {}).get("allowed") is True


async def user_name(kube: Kube) -> str | None:
    """This account's user name. None if the API server does not say, as before Kubernetes 1.28."""
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    try:
        answer = await kube.create(SELF_REVIEWS, review)
    except errors.KubeError:
        return None
    name: str | None = answer.get("status", {}).get("userInfo", {}).get("username")
    return name
