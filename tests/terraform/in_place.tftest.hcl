# It applies, so it runs only from test_modules.py, which bypasses the provisioners.
# A mock replaces nothing for a new name prefix. That shows what an update in place would send.
mock_provider "google" {}

variables {
  project     = "shop"
  location    = "us-central1"
  cluster     = "prod"
  name        = "web"
  node_config = { machine_type = "big", disk_size_gb = 50, resource_labels = { team = "new" } }
}

run "first" {
  variables {
    node_config = { machine_type = "small", disk_size_gb = 20, resource_labels = { team = "old" } }
  }
}

run "what_would_take_nodes_is_never_updated_in_place_and_the_difference_is_named" {
  command         = plan
  expect_failures = [check.nodes_are_as_configured]

  assert {
    condition     = toset(local.differences) == toset(["machine_type", "disk_size_gb", "resource_labels"])
    error_message = "Each should have kept its value."
  }
}

run "a_replacement_takes_the_new_values" {
  plan_options {
    replace = [google_container_node_pool.this]
  }

  assert {
    condition     = length(local.differences) == 0
    error_message = "The new node pool should be as configured."
  }
}
