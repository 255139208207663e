from emosense.appliance.cli.cli import main

main(prog_name="emosense")
