"""Finding CmdStan, compiling programs and running chains."""
