from twoarm.cli.main import main

main()
