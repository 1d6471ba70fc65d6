"""Host code at its real size: a tensor's elements are built only when they are asked for."""
