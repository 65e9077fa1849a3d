"""The means to write kernels: vector lanes, random draws and function pointers."""
