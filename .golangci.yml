version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
  settings:
    depguard:
      rules:
        # These import nothing of ours.
        base:
          files: ["**/internal/infer/**", "**/internal/config/**", "**/internal/host/**", "**/internal/web/**", "**/internal/observe/timing/**", "!$test"]
          list-mode: lax
          deny: &ours
            - pkg: github.com/evenpace/evenpace/
              desc: imports point down the flow in docs/architecture.md, never back
        # pull needs the quantizer that comes with an engine.
        models:
          files: ["**/internal/models/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/evenpace/evenpace/internal/config
            - github.com/evenpace/evenpace/internal/engine/install
            - github.com/evenpace/evenpace/internal/host
            - github.com/evenpace/evenpace/internal/infer
            - github.com/evenpace/evenpace/internal/models
        # An engine knows nothing of scheduling, or of HTTP dialects.
        engine:
          files: ["**/internal/engine/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/evenpace/evenpace/internal/config
            - github.com/evenpace/evenpace/internal/engine
            - github.com/evenpace/evenpace/internal/host
            - github.com/evenpace/evenpace/internal/infer
            - github.com/evenpace/evenpace/internal/models
        # Measurements come in as timing values, whoever made them.
        observe:
          files: ["**/internal/observe/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/evenpace/evenpace/internal/host
            - github.com/evenpace/evenpace/internal/infer
            - github.com/evenpace/evenpace/internal/observe
        # Only the interfaces in package engine: nothing here asks which engine it has.
        serving:
          files: ["**/internal/serving/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/evenpace/evenpace/internal/config
            - github.com/evenpace/evenpace/internal/engine$
            - github.com/evenpace/evenpace/internal/host
            - github.com/evenpace/evenpace/internal/infer
            - github.com/evenpace/evenpace/internal/models
            - github.com/evenpace/evenpace/internal/observe/timing
            - github.com/evenpace/evenpace/internal/serving
        # Dialects translate to and from infer, and know nothing of engines.
        dialects:
          files: ["**/internal/api/**", "!**/internal/api/admin/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/evenpace/evenpace/internal/api
            - github.com/evenpace/evenpace/internal/config
            - github.com/evenpace/evenpace/internal/infer
            - github.com/evenpace/evenpace/internal/models
            - github.com/evenpace/evenpace/internal/serving/prompt
        # It shows what observe has found.
        admin:
          files: ["**/internal/api/admin/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/evenpace/evenpace/internal/infer
            - github.com/evenpace/evenpace/internal/observe
            - github.com/evenpace/evenpace/internal/web
        # It works on any server, so it imports no part of ours.
        doctor:
          files: ["**/internal/doctor/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/evenpace/evenpace/internal/doctor
            - github.com/evenpace/evenpace/internal/host
            - github.com/evenpace/evenpace/internal/observe
            - github.com/evenpace/evenpace/internal/profile/results
            - github.com/evenpace/evenpace/internal/web
        # The same.
        profile:
          files: ["**/internal/profile/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/evenpace/evenpace/internal/observe
            - github.com/evenpace/evenpace/internal/profile
            - github.com/evenpace/evenpace/internal/web
        # It wires the rest together, for the commands.
        server:
          files: ["**/internal/server/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/evenpace/evenpace/internal/api
            - github.com/evenpace/evenpace/internal/config
            - github.com/evenpace/evenpace/internal/engine
            - github.com/evenpace/evenpace/internal/host
            - github.com/evenpace/evenpace/internal/infer
            - github.com/evenpace/evenpace/internal/models
            - github.com/evenpace/evenpace/internal/observe
            - github.com/evenpace/evenpace/internal/serving
        # Pure: events in, steps out.
        sched:
          files: ["**/internal/serving/sched/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/evenpace/evenpace/internal/infer
        # Pure: devices and needs in, a plan out.
        placement:
          files: ["**/internal/serving/placement/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/evenpace/evenpace/internal/config
            - github.com/evenpace/evenpace/internal/engine$
            - github.com/evenpace/evenpace/internal/infer
            - github.com/evenpace/evenpace/internal/models/catalog
        # Pure: records and facts about the host in, findings out.
        pace-and-diagnose:
          files: ["**/internal/observe/pace/**", "**/internal/observe/diagnose/**", "!$test"]
          list-mode: lax
          deny: *ours
          allow:
            - github.com/evenpace/evenpace/internal/host$
            - github.com/evenpace/evenpace/internal/observe/pace
            - github.com/evenpace/evenpace/internal/observe/timing
        pure:
          files: ["**/internal/serving/{sched,placement}/**", "**/internal/observe/{pace,diagnose}/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: context, desc: &pure "a pure package has no I/O, goroutines or randomness"}
            - {pkg: database, desc: *pure}
            - {pkg: io, desc: *pure}
            - {pkg: log, desc: *pure}
            - {pkg: math/rand, desc: *pure}
            - {pkg: net, desc: *pure}
            - {pkg: os, desc: *pure}
            - {pkg: sync, desc: *pure}
            - {pkg: syscall, desc: *pure}
        product:
          files: ["**/cmd/**", "**/internal/**", "!**/internal/testkit/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/evenpace/evenpace/internal/testkit, desc: "testkit is for tests and scripts"}
    misspell:
      ignore-rules: [licence, cancelled]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
