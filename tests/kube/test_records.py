import json

import pytest

from lbsync.kube.objects import records

RBS = {"cloud.google.com/l4-rbs": "enabled"}


def service(spec=None, **metadata):
    body = {"metadata": {"uid": "1", **metadata}, "spec": {"type": "LoadBalancer", **(spec or {})}}
    return records.service(json.dumps(body).encode(), "shop/web")


@pytest.mark.parametrize(
    ("found", "why"),
    [
        (service(), None),
        (service({"loadBalancerClass": "networking.gke.io/l4-regional-external-legacy"}), None),
        (service({"loadBalancerClass": "example.com/lb"}), "its load balancer class is example.com/lb"),
        (
            service(annotations={"networking.gke.io/load-balancer-type": "Internal"}),
            "its load balancer is internal",
        ),
        (
            service(annotations={"cloud.google.com/load-balancer-type": "internal"}),
            "its load balancer is internal",
        ),
        (service(annotations=RBS), "its load balancer uses a backend service"),
        (service(finalizers=["gke.networking.io/l4-netlb-v3"]), "its load balancer uses a backend service"),
        (service(annotations=RBS, finalizers=["gke.networking.io/l4-netlb-v1"]), None),
    ],
)
def test_a_services_spec_says_why_it_would_have_no_target_pool(found, why):
    assert found.other_balancer == why


def test_an_endpoint_without_conditions_is_ready():
    body = {"metadata": {"labels": {"kubernetes.io/service-name": "web"}}, "endpoints": [{"nodeName": "a"}]}
    [endpoint] = records.endpoint_slice(
        json.dumps(body).encode(), "shop/web-1", {"shop/web"}.__contains__
    ).endpoints
    assert (endpoint.node, endpoint.ready, endpoint.terminating) == ("a", True, False)
