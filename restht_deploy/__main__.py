from restht_deploy.cli.main import main

main()
