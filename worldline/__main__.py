from worldline.cli.main import main

main()
