"""One home for each command: its public function, its plan and its writing."""
