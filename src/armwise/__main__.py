from armwise.cli.main import main

raise SystemExit(main())
