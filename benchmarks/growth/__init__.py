"""What huge requests cost a real server and its other clients, and how cost grows with a request's size."""
