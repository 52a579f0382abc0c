"""Where writers and readers meet: the log, versions, claims and retention. The store and its clock are passed in."""
