variable "project" {
  description = "ID of the cluster's project."
  type        = string
}

variable "location" {
  description = "The cluster's region or zone."
  type        = string
}

variable "cluster" {
  description = "The cluster's name."
  type        = string

  validation {
    condition     = can(regex("^[a-z]([-a-z0-9]*[a-z0-9])?$", var.cluster))
    error_message = "Give the cluster's name, such as \"prod\", not its ID or path."
  }
}

variable "name" {
  description = "Start of the node pool's name, up to 9 characters. Each replacement gets a new suffix, as the old and the new exist together."
  type        = string

  validation {
    # The module and the provider append 31 characters, and GKE allows 40.
    condition     = can(regex("^[a-z][-a-z0-9]{0,8}$", var.name))
    error_message = "The name starts with a lowercase letter and has at most 9 lowercase letters, digits or dashes."
  }
}

variable "node_count" {
  description = "Nodes in each zone. With autoscaling, only the number to start with. A smaller number is a resize, in which GKE picks the nodes and lbsync drains none."
  type        = number
  default     = 1

  validation {
    condition     = var.node_count >= 1 && floor(var.node_count) == var.node_count
    error_message = "The node count is a whole number, 1 or more: nothing could guard a shrink to zero, and a replacement needs room for the pods."
  }
}

variable "autoscaling" {
  description = "Least and most nodes in each zone, or null for a fixed size."
  type        = object({ min_node_count = number, max_node_count = number })
  default     = null
}

variable "node_locations" {
  description = "Zones of the nodes. Null means the cluster's. GKE deletes the nodes of a zone that is taken out; for a drain, apply with -replace."
  type        = set(string)
  default     = null
}

variable "kubernetes_version" {
  description = "Version of the nodes. Null means the control plane's. A change is an upgrade by GKE; for a drain, apply with -replace."
  type        = string
  default     = null
}

variable "auto_upgrade" {
  description = "Let GKE upgrade the nodes. Release channels require it."
  type        = bool
  default     = true
}

variable "upgrade_settings" {
  description = "How GKE's own upgrades replace the nodes, by the field names of `google_container_node_pool`. Null leaves GKE's settings as they are."
  type = object({
    strategy = optional(string, "SURGE")

    # For SURGE, in each zone: extra nodes (default 1), and nodes that may go before their replacements exist (default 0).
    max_surge       = optional(number)
    max_unavailable = optional(number)

    # For BLUE_GREEN: old nodes drained at once, as a number (default 1) or a fraction; the waits after each batch and
    # before the old nodes are deleted.
    batch_node_count        = optional(number)
    batch_percentage        = optional(number)
    batch_soak_duration     = optional(string)
    node_pool_soak_duration = optional(string)
  })
  default = null

  validation {
    condition     = alltrue([for it in var.upgrade_settings[*] : contains(["SURGE", "BLUE_GREEN"], it.strategy)])
    error_message = "The strategy is \"SURGE\" or \"BLUE_GREEN\"."
  }

  validation {
    condition = alltrue([
      for it in var.upgrade_settings[*] : it.max_surge == null && it.max_unavailable == null if it.strategy == "BLUE_GREEN"
    ])
    error_message = "max_surge and max_unavailable go with the strategy \"SURGE\"."
  }

  validation {
    condition = alltrue([
      for it in var.upgrade_settings[*] :
      length(compact([it.batch_node_count, it.batch_percentage, it.batch_soak_duration, it.node_pool_soak_duration])) == 0
      if it.strategy == "SURGE"
    ])
    error_message = "Batches and soak durations go with the strategy \"BLUE_GREEN\"."
  }

  validation {
    condition = alltrue([
      for it in var.upgrade_settings[*] :
      can(regex("^[0-9]+ [0-9]+$", "${coalesce(it.max_surge, 1)} ${coalesce(it.max_unavailable, 0)}"))
      && coalesce(it.max_surge, 1) + coalesce(it.max_unavailable, 0) > 0
    ])
    error_message = "max_surge and max_unavailable are whole numbers, 0 or more, and not both 0."
  }

  validation {
    condition = alltrue([
      for it in var.upgrade_settings[*] :
      (it.batch_node_count == null || it.batch_percentage == null)
      && can(regex("^[1-9][0-9]*$", coalesce(it.batch_node_count, 1)))
      && coalesce(it.batch_percentage, 1) > 0 && coalesce(it.batch_percentage, 1) <= 1
    ])
    error_message = "Give either batch_node_count, a whole number of 1 or more, or batch_percentage, a fraction above 0 and up to 1, such as 0.25."
  }

  validation {
    condition = alltrue(flatten([
      for it in var.upgrade_settings[*] :
      [for soak in compact([it.batch_soak_duration, it.node_pool_soak_duration]) : can(regex("^[0-9]+(\\.[0-9]{1,9})?s$", soak))]
    ]))
    error_message = "A soak duration is a number of seconds followed by \"s\", such as \"600s\"."
  }
}

variable "node_config" {
  description = "The fields of the same names in `google_container_node_pool`. A change of any but `labels`, `taints` and `tags` drains and replaces the node pool."
  type = object({
    machine_type    = optional(string)
    image_type      = optional(string)
    disk_size_gb    = optional(number)
    disk_type       = optional(string)
    spot            = optional(bool)
    service_account = optional(string)
    oauth_scopes    = optional(set(string), ["https://www.googleapis.com/auth/cloud-platform"])
    tags            = optional(list(string))
    labels          = optional(map(string), {})
    resource_labels = optional(map(string))
    taints          = optional(list(object({ key = string, value = string, effect = string })), [])
  })
  default = {}
}

variable "drain_arguments" {
  description = "More arguments for the `lbsync drain` of a replacement, such as [\"--surge\", \"--timeout\", \"2h\"]. It moves every pod, and their emptyDir data is lost."
  type        = list(string)
  default     = []

  validation {
    condition     = alltrue([for argument in var.drain_arguments : argument != "--dry-run"])
    error_message = "A dry run would let the old node pool be deleted without a drain. Remove --dry-run."
  }
}
