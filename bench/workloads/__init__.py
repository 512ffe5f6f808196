"""One module a family of workloads. Each function takes `Options` and gives its figures."""
