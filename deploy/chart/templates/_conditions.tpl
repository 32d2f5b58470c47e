{{/*
The CEL that picks the writes for each validating entry. An error in the lock's
would refuse the write, so it parses nothing, and its cost is bounded whatever
the annotations hold.
*/}}

{{/* The write changes the ledger, or is a touch that no mutating webhook took out. */}}
{{- define "taintkeeper.changesLedger" -}}
['taintkeeper.io/ledger', 'taintkeeper.io/protected', 'taintkeeper.io/guarded', 'taintkeeper.io/seal'].exists(key,
  object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key]) ||
object.metadata.?annotations[?'taintkeeper.io/touch'].hasValue() &&
  object.metadata.annotations[?'taintkeeper.io/touch'] != oldObject.metadata.?annotations[?'taintkeeper.io/touch']
{{- end }}

{{- define "taintkeeper.changesTaints" -}}
object.spec.?taints.orValue([]) != oldObject.spec.?taints.orValue([])
{{- end }}

{{/*
The write drops or alters a taint that the old ledger lists as protected.

Each old taint costs a search of the new taints and one of the list. Where that
could come near CEL's cost limit, which takes about 140 taints or an annotation
padded far beyond any real list, every change to the taints counts. Where addsGuarded
has work to do, part of the limit is left for it. An empty list is ruled out first,
because on Kubernetes 1.30 indexOf fails on an empty string.
*/}}
{{- define "taintkeeper.shedsProtected" -}}
oldObject.metadata.?annotations[?'taintkeeper.io/protected'].orValue('') != '' && has(oldObject.spec.taints) &&
{{ include "taintkeeper.changesTaints" . }} && (
  size(oldObject.spec.taints) * (size(oldObject.metadata.annotations['taintkeeper.io/protected']) / 10 +
    40 * size(object.spec.?taints.orValue([])) + 100) >
    ('taintkeeper.io/guarded' in oldObject.metadata.annotations ? 500000 : 900000) ||
  oldObject.spec.taints.exists(old,
    !object.spec.?taints.orValue([]).exists(new,
      new.key == old.key && new.effect == old.effect && new.?value.orValue('') == old.?value.orValue('')) &&
    oldObject.metadata.annotations['taintkeeper.io/protected'].indexOf('"' + old.key + ':' + old.effect + '"') >= 0))
{{- end }}

{{/* A regular expression for the keys in one list of files/others.yaml. Takes (list $ NAME). */}}
{{- define "taintkeeper.keysOfOthers" -}}
{{- $patterns := get ((first .).Files.Get "files/others.yaml" | fromYaml) (last .) -}}
'^({{ join "|" $patterns | replace "." "[.]" | replace "*" ".*" }})$'
{{- end }}

{{/*
The write adds a taint, or changes the value of one, that matches a pattern in the old
ledger's list. Wildcards pass over other systems' taints, and nothing covers a reserved one.

The list becomes a regular expression only if it is short and has no other characters
than a pattern may. Any other list counts as "*:*". Past 60 taints, or 8 added
at once, every change to the taints counts, which keeps the cost under 400,000.
*/}}
{{- define "taintkeeper.addsGuarded" -}}
oldObject.metadata.?annotations[?'taintkeeper.io/guarded'].hasValue() && has(object.spec.taints) &&
{{ include "taintkeeper.changesTaints" . }} && (
  size(object.spec.taints) > 60 || size(oldObject.spec.?taints.orValue([])) > 60 ||
  [object.spec.taints.filter(new, !oldObject.spec.?taints.orValue([]).exists(old,
    new.key == old.key && new.effect == old.effect && new.?value.orValue('') == old.?value.orValue('')))
  ].exists(added, size(added) > 8 ||
    [string(oldObject.metadata.annotations['taintkeeper.io/guarded'])].map(text,
      size(text) <= 1024 && text.matches('^[A-Za-z0-9._/:*,-]+$') ? text : '*:*'
    ).exists(patterns, added.exists(t,
      !t.key.matches({{ include "taintkeeper.keysOfOthers" (list . "reserved") }}) && (
        [t.key + ':' + t.effect, t.key + ':*'].exists(exact, (',' + patterns + ',').indexOf(',' + exact + ',') >= 0) ||
        !t.key.matches({{ include "taintkeeper.keysOfOthers" (list . "wellKnown") }}) &&
        (t.key + ':' + t.effect).matches('^(' + patterns.replace('.', '[.]').replace('*', '.*').replace(',', '|') + ')$'))))))
{{- end }}

{{/*
The node's annotations may have no room for a ledger. Adding up very many
of them could reach CEL's cost limit, so those count without it.
*/}}
{{- define "taintkeeper.crowded" -}}
[object.metadata.?annotations.orValue({}), oldObject.metadata.?annotations.orValue({})].exists(all,
  size(all) > 2000 || all.map(key, size(string(key)) + size(bytes(string(all[key])))).sum() > 196608)
{{- end }}

{{/* The write relabels a node on which nothing may record which taints are protected. */}}
{{- define "taintkeeper.relabelsCrowdedNode" -}}
object.metadata.?labels != oldObject.metadata.?labels &&
{{ include "taintkeeper.crowded" . }}
{{- end }}

{{/*
The write changes more than reserved taints. The two conditions above take every change on a node with many taints,
and this keeps those of Kubernetes and the autoscalers out all the same. No ledger has room for 5,000 taints.
*/}}
{{- define "taintkeeper.changesUnreserved" -}}
{{- $keys := list }}{{ $prefixes := "" }}
{{- range (.Files.Get "files/others.yaml" | fromYaml).reserved }}
{{- if hasSuffix "*" . }}{{ $prefixes = printf "%s && !t.key.startsWith(%q)" $prefixes (trimSuffix "*" .) }}
{{- else }}{{ $keys = append $keys . }}{{ end }}
{{- end -}}
[[object.spec.?taints.orValue([]), oldObject.spec.?taints.orValue([])]].exists(both,
  size(both[0]) + size(both[1]) > 10000 || [both.map(all, all.filter(t,
    !(t.key in {{ toJson $keys }}){{ $prefixes }}))].exists(rest, rest[0] != rest[1]))
{{- end }}

{{- define "taintkeeper.locked" -}}
{{ include "taintkeeper.changesLedger" . }} ||
{{ include "taintkeeper.relabelsCrowdedNode" . }} ||
({{ include "taintkeeper.shedsProtected" . }} ||
{{ include "taintkeeper.addsGuarded" . }}) &&
{{ include "taintkeeper.changesUnreserved" . }}
{{- end }}

{{- define "taintkeeper.exempt" -}}
request.userInfo.?groups.orValue([]).exists(group, group in {{ toJson .Values.lock.exemptGroups }})
{{- end }}

{{/*
The write is taintkeeper's own, its mutating webhook has handled and sealed it, and it
sheds no protected taint. That ServiceAccount holds the seal key, so a check would prove nothing.
*/}}
{{- define "taintkeeper.ownHandledTouch" -}}
request.userInfo.?username.orValue('') == {{ printf "system:serviceaccount:%s:taintkeeper" .Release.Namespace | toJson }} &&
!object.metadata.?annotations[?'taintkeeper.io/touch'].hasValue() &&
object.metadata.?annotations[?'taintkeeper.io/seal'].hasValue() &&
object.metadata.annotations[?'taintkeeper.io/seal'] != oldObject.metadata.?annotations[?'taintkeeper.io/seal'] && !(
{{ include "taintkeeper.shedsProtected" . }})
{{- end }}
