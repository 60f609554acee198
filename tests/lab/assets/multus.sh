#!/bin/sh
# Multus, after noting where the pod's network is, which the lab needs in order to enter it.
if [ "$CNI_COMMAND" = ADD ]; then
    uid=${CNI_ARGS##*K8S_POD_UID=}
    printf %s "$CNI_NETNS" >"/run/lab/${uid%%;*}.netns"
fi
exec /lab/kube-ovn/bin/multus
